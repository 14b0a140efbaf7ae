// Data-parallel linear regression on GPUs. Start it with: mpirun -n 4 tutti-gpu-gradients
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <stdexcept>
#include <tutti/nccl.hpp>
#include <tutti/training.hpp>
#include <vector>

constexpr int inputs = 32, outputs = 8, batch = 64;

void check(cudaError_t code) {
    if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

template <class T>
class tensor {
public:
    explicit tensor(const std::vector<T>& values) : size_(values.size()) {
        T* memory = nullptr;
        check(cudaMalloc(&memory, size_ * sizeof(T)));
        data_.reset(memory);
        check(cudaMemcpy(memory, values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice));
    }

    explicit tensor(std::size_t size) : tensor(std::vector<T>(size)) {}

    T* data() const { return data_.get(); }
    tutti::device_span<T> span() const { return {data(), size_}; }

    std::vector<T> read() const {
        std::vector<T> values(size_);
        check(cudaMemcpy(values.data(), data(), size_ * sizeof(T), cudaMemcpyDeviceToHost));
        return values;
    }

private:
    std::size_t size_;
    std::unique_ptr<T, cudaError_t (*)(void*)> data_{nullptr, cudaFree};
};

/// The model has to learn output o = 1 + x[o] - 2 * x[o + 1]. Thread i of block o takes the weight between them.
__global__ void backward(const float* samples, const float* weights, const float* bias, float* weights_gradient,
                         float* bias_gradient, __half* loss) {
    const unsigned o = blockIdx.x, i = threadIdx.x;
    float by_weight = 0, by_bias = 0, squares = 0;
    for (const float* x = samples; x != samples + batch * inputs; x += inputs) {
        float error = bias[o] - (1 + x[o] - 2 * x[o + 1]);
        for (unsigned k = 0; k < inputs; ++k) error += weights[o * inputs + k] * x[k];
        by_weight += error * x[i], by_bias += error, squares += error * error;
    }
    weights_gradient[o * inputs + i] = by_weight / batch;
    if (i == 0) bias_gradient[o] = by_bias / batch, loss[o] = __float2half(squares / batch);
}

__global__ void descend(float* parameters, const float* gradient, const tutti::gradient_summary* summary) {
    if (summary->finite) parameters[threadIdx.x] -= 0.2F * gradient[threadIdx.x];
}

/// Keeps a value only if every rank has it.
struct same_or_nan {
    __device__ float operator()(float a, float b) const { return a == b ? a : nanf(""); }
};

bool train() {
    auto world = tutti::init();
    auto gpu = tutti::nccl::attach(world);
    check(cudaSetDevice(gpu.device()));
    cudaStream_t stream = nullptr;
    check(cudaStreamCreate(&stream));

    // Each rank has samples of its own, and not equally many.
    const int batches = 100 + gpu.rank();
    std::mt19937 random(static_cast<unsigned>(gpu.rank()));
    std::vector<float> drawn(static_cast<std::size_t>(batches) * batch * inputs);
    for (float& x : drawn) x = std::normal_distribution<float>()(random);
    const tensor<float> samples(drawn);

    const tensor<float> weights(outputs * inputs), bias(outputs);
    const tensor<float> weights_gradient(outputs * inputs), bias_gradient(outputs);
    const tensor<__half> loss(outputs);
    tutti::gradient_averager gradients(
        gpu, {weights_gradient.span(), bias_gradient.span()}, stream,
        {.wire = tutti::wire_format::bfloat16, .when_out = tutti::out_of_data::end_epoch});

    const auto mean_loss = [&] {
        gpu.all_reduce(loss.span(), tutti::avg, stream);
        gpu.synchronize(stream);  // CUDA's own waits would never learn that a rank has died
        float total = 0;
        for (const __half each : loss.read()) total += __half2float(each);
        return total / outputs;
    };

    float first_loss = 0;
    for (int step = 0; gradients.begin_step(step < batches ? batch : 0); ++step) {  // only the hosts meet here
        backward<<<outputs, inputs, 0, stream>>>(samples.data() + step * batch * inputs, weights.data(), bias.data(),
                                                 weights_gradient.data(), bias_gradient.data(), loss.data());
        gradients.ready(1);
        gradients.ready(0);
        const tutti::gradient_summary* summary = gradients.enqueue_finish({.max_norm = 1}).summary;
        descend<<<1, outputs * inputs, 0, stream>>>(weights.data(), weights_gradient.data(), summary);
        descend<<<1, outputs, 0, stream>>>(bias.data(), bias_gradient.data(), summary);
        check(cudaGetLastError());
        if (step == 0) first_loss = mean_loss();
    }
    const float last_loss = mean_loss();

    bool agree = true;
    for (const tensor<float>* parameters : {&weights, &bias}) {
        gpu.all_reduce(parameters->span(), same_or_nan{}, stream);
        gpu.synchronize(stream);
        for (const float each : parameters->read()) agree = agree && !std::isnan(each);
    }
    check(cudaStreamDestroy(stream));

    if (gpu.rank() == 0) {
        std::printf("ranks: %d (%s)\nthe loss went from %g to %g, and the ranks' models %s\n", gpu.size(),
                    gpu.ways().c_str(), first_loss, last_loss, agree ? "agree" : "DIFFER");
    }
    return agree && last_loss < first_loss / 100;
}

int main() {
    try {
        return train() ? 0 : 1;
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "%s\n", failure.what());
        return 1;
    }
}
