#pragma once

#include <memory>

namespace tutti::detail {

/// std::make_shared at a fifth of the instantiations, for objects that are made too seldom for a second allocation
/// to matter.
template <class T, class... Arguments>
std::shared_ptr<T> share(Arguments&&... arguments) {
    return std::shared_ptr<T>(new T(static_cast<Arguments&&>(arguments)...));  // NOLINT(modernize-make-shared)
}

}  // namespace tutti::detail
