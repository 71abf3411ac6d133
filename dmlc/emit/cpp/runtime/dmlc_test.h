// Runs golden cases on a graph, and judges them as `dmlc test` does.
#ifndef DMLC_TEST_H
#define DMLC_TEST_H

#include <cmath>
#include <numeric>

#include "dmlc_console.h"

namespace dmlc::test {

using Values = std::vector<double>;
inline constexpr double unset = -1;

struct Tolerance {
    double atol, rtol, ulp, pixels_off, psnr, peak, top_k, cosine;
};

// Offsets are into the data file, where inputs lie packed in their own type and all else as doubles.
struct Given {
    bool is_state;
    size_t index, offset;
};

struct Expected {
    bool is_state;
    size_t index, offset;
    // Where each element's least and greatest value lie, if the expected ones come from a picture; else 0.
    size_t clip_offset;
    Tolerance fp32, fp16;
};

template <class Generated>
struct Case {
    const char* name;
    typename Generated::Dims dims;
    std::vector<Variant> variants;
    std::vector<Given> inputs;
    std::vector<Expected> outputs;
};

template <class T>
double read_as(const uint8_t* at) {
    T value;
    std::memcpy(&value, at, sizeof value);
    if constexpr (std::is_same_v<T, char16_t>) return detail::widen(value);  // Stands for float16.
    else return static_cast<double>(value);
}

struct Element {
    size_t bytes;
    double (*read)(const uint8_t*);
};

inline Element element(DML_TENSOR_DATA_TYPE type) {
    // In the order of the enum, from FLOAT32 on.
    static const Element elements[] = {{4, read_as<float>},    {2, read_as<char16_t>}, {4, read_as<uint32_t>},
                                       {2, read_as<uint16_t>}, {1, read_as<uint8_t>},  {4, read_as<int32_t>},
                                       {2, read_as<int16_t>},  {1, read_as<int8_t>},   {8, read_as<double>},
                                       {8, read_as<uint64_t>}, {8, read_as<int64_t>}};
    return elements[type - DML_TENSOR_DATA_TYPE_FLOAT32];
}

// The byte offset of each element, in logical order.
inline std::vector<size_t> offsets(const TensorInfo& tensor) {
    std::vector<size_t> all(tensor.bytes ? 1 : 0);
    for (UINT axis = 0; axis < tensor.rank; ++axis) {
        std::vector<size_t> finer;
        const size_t step = tensor.strides[axis] * element(tensor.type).bytes;
        for (size_t start : all) {
            for (size_t i = 0; i < tensor.sizes[axis]; ++i) finer.push_back(start + i * step);
        }
        all.swap(finer);
    }
    return all;
}

inline double share_off(const Values& errors, const Values& expected, const TensorInfo& tensor, const Tolerance& limits,
                        bool fp16) {
    const bool is_float = tensor.type == DML_TENSOR_DATA_TYPE_FLOAT32 || tensor.type == DML_TENSOR_DATA_TYPE_FLOAT16 ||
                          tensor.type == DML_TENSOR_DATA_TYPE_FLOAT64;
    const size_t channels = tensor.rank == 4 ? tensor.sizes[1] : 1;
    const size_t plane = tensor.rank == 4 ? size_t{tensor.sizes[2]} * tensor.sizes[3] : 1;
    Values off(errors.size() / channels);
    for (size_t i = 0; i < errors.size(); ++i) {
        const double size = std::isfinite(expected[i]) ? std::abs(expected[i]) : 0;
        const int exponent = (std::max)(std::ilogb(size), fp16 ? -14 : -126);
        const double last_place = is_float ? std::ldexp(1.0, exponent - (fp16 ? 10 : 23)) : 1;
        const double bound = (std::max)(limits.atol, 0.0) + (std::max)(limits.rtol, 0.0) * size +
                             (std::max)(limits.ulp, 0.0) * last_place;
        if (errors[i] > bound) off[i / (channels * plane) * plane + i % plane] = 1;
    }
    return std::accumulate(off.begin(), off.end(), 0.0) / static_cast<double>(off.size());
}

// Judges one row along the last axis longer than 1. Ties among the top k may fall either way.
inline const char* judge_row(const double* found, const double* wanted, size_t length, const Tolerance& limits) {
    if (limits.top_k != unset) {
        const size_t k = (std::min)(length, static_cast<size_t>(limits.top_k));
        std::vector<size_t> order(length);
        std::iota(order.begin(), order.end(), size_t{0});
        std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return found[a] > found[b]; });
        Values best(wanted, wanted + length), chosen;
        for (size_t i = 0; i < k; ++i) chosen.push_back(wanted[order[i]]);
        for (Values* scores : {&best, &chosen}) std::sort(scores->rbegin(), scores->rend());
        if (!std::equal(chosen.begin(), chosen.end(), best.begin())) return "the top k differ";
    }
    const auto dot = [&](const double* a, const double* b) { return std::inner_product(a, a + length, b, 0.0); };
    if (limits.cosine != unset && !std::equal(found, found + length, wanted) &&
        !(dot(found, wanted) / std::sqrt(dot(found, found) * dot(wanted, wanted)) >= limits.cosine)) {
        return "a cosine is too low";
    }
    return nullptr;
}

// Why `actual` fails, or null.
inline const char* judge(const Values& actual, const Values& expected, const TensorInfo& tensor,
                         const Tolerance& limits, bool fp16, double& max_error) {
    Values errors;
    double squares = 0, peak = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
        errors.push_back(actual[i] == expected[i] ? 0 : std::abs(actual[i] - expected[i]));
        if (!std::isfinite(errors[i])) return "an element is NaN or wrongly infinite";
        max_error = (std::max)(max_error, errors[i]);
        squares += errors[i] * errors[i];
        if (std::isfinite(expected[i])) peak = (std::max)(peak, std::abs(expected[i]));
    }
    if (squares == 0) return nullptr;
    const bool bounded = limits.atol != unset || limits.rtol != unset || limits.ulp != unset;
    if (bounded && share_off(errors, expected, tensor, limits, fp16) > (std::max)(limits.pixels_off, 0.0))
        return "elements are off";
    const double noise = std::sqrt(squares / static_cast<double>(errors.size()));
    if (limits.psnr != unset && 20 * std::log10((limits.peak > 0 ? limits.peak : peak) / noise) < limits.psnr)
        return "the PSNR is too low";
    size_t length = 1;
    for (UINT axis = 0; axis < tensor.rank; ++axis) length = tensor.sizes[axis] > 1 ? tensor.sizes[axis] : length;
    for (size_t row = 0; row < actual.size(); row += length) {
        if (const char* why = judge_row(&actual[row], &expected[row], length, limits)) return why;
    }
    return nullptr;
}

// `dispatch(graph, list, inputs, outputs)` records a run from arrays of buffers.
template <class Generated, class Dispatch>
Status run(const Case<Generated>& test, const Variant& variant, bool warp, const Weights& weights, const uint8_t* data,
           Dispatch dispatch, double& max_error) {
    Console console;
    DMLC_TRY(console.open(warp));
    Generated graph;
    Options options;
    options.layout = variant.layout;
    options.precision = variant.precision;
    DMLC_TRY(graph.create(console.device(), test.dims, options, weights));
    DMLC_TRY(graph.record_initialize(console.list()));
    std::vector<Buffer> inputs, outputs;
    for (const TensorInfo& port : graph.inputs()) DMLC_TRY(console.allocate(port.bytes, inputs.emplace_back()));
    for (const TensorInfo& port : graph.outputs()) DMLC_TRY(console.allocate(port.bytes, outputs.emplace_back()));

    for (const Given& given : test.inputs) {
        const TensorInfo& port = (given.is_state ? graph.states() : graph.inputs())[given.index];
        const size_t item = element(port.type).bytes;
        std::vector<uint8_t> bytes(static_cast<size_t>(port.bytes));
        const uint8_t* next = data + given.offset;
        for (size_t offset : offsets(port)) std::memcpy(&bytes[offset], std::exchange(next, next + item), item);
        DMLC_TRY(console.write(given.is_state ? graph.state_buffer(given.index) : inputs[given.index], bytes.data(),
                               bytes.size()));
    }
    DMLC_TRY(dispatch(graph, console.list(), inputs.data(), outputs.data()));

    for (const Expected& wanted : test.outputs) {
        const TensorInfo& port = (wanted.is_state ? graph.states() : graph.outputs())[wanted.index];
        std::vector<uint8_t> bytes(static_cast<size_t>(port.bytes));
        DMLC_TRY(console.read(wanted.is_state ? graph.state_buffer(wanted.index) : outputs[wanted.index], bytes.data(),
                              bytes.size()));
        Values actual, expected;
        const auto stored = [&](size_t start, size_t index) { return read_as<double>(data + start + 8 * index); };
        for (size_t offset : offsets(port)) {
            const size_t i = actual.size();
            const double value = element(port.type).read(&bytes[offset]);
            const size_t clip = wanted.clip_offset;
            actual.push_back(clip ? std::clamp(value, stored(clip, 2 * i), stored(clip, 2 * i + 1)) : value);
            expected.push_back(stored(wanted.offset, i));
        }
        const bool fp16 = variant.precision == Precision::fp16;
        if (const char* why = judge(actual, expected, port, fp16 ? wanted.fp16 : wanted.fp32, fp16, max_error)) {
            return {E_FAIL, port.name + (": " + std::string(why))};
        }
    }
    return {};
}

// Usage: PROGRAM [--warp] [FOLDER], where the weights and the data are; by default, beside the program.
template <class Generated, class Dispatch>
int run_all(int argc, char** argv, const char* data_name, const detail::WeightsHeader& data_header,
            const std::vector<Case<Generated>>& cases, Dispatch dispatch) {
    bool warp = false;
    std::filesystem::path folder = detail::executable_folder();
    for (int i = 1; i < argc; ++i) {
        if (std::strcmp(argv[i], "--warp") == 0) warp = true;
        else folder = argv[i];
    }
    Weights weights = Generated::default_weights();
    weights.path = folder / weights.path.filename();
    detail::LoadedWeights data;
    if (const Status status = data.load(Weights::file(folder / data_name), data_header); !status) {
        std::printf("%s\n", status.message.c_str());
        return 2;
    }
    int passed = 0, failed = 0;
    for (const auto& test : cases) {
        for (const Variant& variant : test.variants) {
            double max_error = 0;
            const Status status = run(test, variant, warp, weights, data.payload(), dispatch, max_error);
            const bool skipped = status.code == DXGI_ERROR_UNSUPPORTED;
            passed += bool(status);
            failed += !status && !skipped;
            std::printf("%s %s [%s %s], max error %.3g %s\n",
                        status    ? "ok  "
                        : skipped ? "skip"
                                  : "FAIL",
                        test.name, variant.layout == Layout::nhwc ? "nhwc" : "nchw",
                        variant.precision == Precision::fp16 ? "fp16" : "fp32", max_error, status.message.c_str());
        }
    }
    std::printf("%d passed, %d failed\n", passed, failed);
    return passed && !failed ? 0 : 1;
}

}  // namespace dmlc::test

#endif
