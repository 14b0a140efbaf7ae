// Fills the `kernel_table`, for a GPU or for whatever else can run a grid.
#pragma once

#include "tutti/cuda/kernel_table.hpp"
#include "tutti/cuda/reducers.hpp"

namespace tutti::detail {

template <class Launcher>
kernel_table kernels_through() {
    kernel_table table;
    table.load = simt::reducers<Launcher>::load;
    table.reducer = simt::reducers<Launcher>::find;
    return table;
}

}  // namespace tutti::detail
