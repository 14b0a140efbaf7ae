// The names that the manual's code uses without declaring them. A block may declare any of them itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iostream>
#include <span>
#include <string>
#include <tutti/tutti.hpp>
#include <vector>

extern tutti::communicator world, inner, outer;
extern std::vector<float> data, in, out, gradients;
extern std::vector<int> counts, in_counts, out_counts;
extern int rank, size, root;

void compute_something_else();
void add_histograms(const std::byte* from, std::byte* into, std::size_t bytes);
std::vector<std::string> my_all_gather(const std::string&);

#include <tutti/training.hpp>

using samples = std::vector<std::uint64_t>;

extern tutti::gradient_averager averager;
extern std::vector<float> weights, bias, weights_gradient, bias_gradient;
extern std::vector<samples> own_batches, all_but_the_last;
extern samples last;
extern std::size_t epochs, sample_count, tensor_count;

template <class Batch>
void backward(const Batch& batch, const std::function<void(std::size_t)>& on_each_tensor);
template <class Batch>
void add_gradients(const Batch& batch, const std::function<void(std::size_t)>& on_each_tensor);
void zero_gradients();
void update();
void update(std::size_t tensor, std::size_t first, std::size_t count);
void train_on(const samples& batch);

#ifdef __CUDACC__
#include <cuda_bf16.h>

#include <tutti/nccl.hpp>

extern tutti::nccl::communicator gpu;
extern cudaStream_t stream, streams[2];
extern float *pointer, *pointers[2], *device_weights;
extern std::vector<tutti::device_span<float>> device_gradients;
extern std::size_t count;
extern unsigned blocks, threads;
extern float own_samples, all_samples;

__global__ void descend(float* /*weights*/, const float* /*gradients*/, const tutti::gradient_summary*) {}
#endif
