#pragma once

#include <c10/util/Exception.h>

#include <exception>
#include <string>

#include "tutti/core/error.hpp"

namespace tutti::pytorch {

/// Turns tutti's error into the one that Python sees as DistBackendError, and leaves any other as it is.
inline std::exception_ptr for_pytorch(const std::exception_ptr& failure, const std::string& footnote) {
    if (!failure) return nullptr;
    try {
        std::rethrow_exception(failure);
    } catch (const error& own) {
        const c10::SourceLocation here{__func__, __FILE__, __LINE__};
        return std::make_exception_ptr(c10::DistBackendError(here, own.what() + (own.ranks().empty() ? "" : footnote)));
    } catch (...) {
        return failure;
    }
}

template <class Step>
decltype(auto) for_pytorch(const std::string& footnote, Step step) {
    try {
        return step();
    } catch (const error&) {
        std::rethrow_exception(for_pytorch(std::current_exception(), footnote));
    }
}

}  // namespace tutti::pytorch
