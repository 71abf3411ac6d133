// Doubles a picture's size with graphs/superres.yaml. The graph takes and gives RGBA bytes.
#include <cstdio>

#include "dmlc_console.h"
#include "picture.h"
#include "superres_graph.h"

static dmlc::Status upscale(const Picture& input, Picture& output, bool warp) {
    dmlc::Console gpu;  // A device, a queue and a command list. An app with a renderer uses its own.
    DMLC_TRY(gpu.open(warp));

    SuperresGraph graph;
    DMLC_TRY(graph.create(gpu.device(), {input.height, input.width}));
    DMLC_TRY(graph.record_initialize(gpu.list()));
    DMLC_TRY(gpu.finish());
    graph.release_upload();

    const dmlc::TensorInfo& made = graph.outputs()[0];
    dmlc::Buffer image, result;
    DMLC_TRY(gpu.allocate(graph.inputs()[0].bytes, image));
    DMLC_TRY(gpu.allocate(made.bytes, result));
    DMLC_TRY(gpu.write(image, input.rgba.data(), input.rgba.size()));
    DMLC_TRY(graph.record_dispatch(gpu.list(), {image}, {result}, 0));
    output = {made.pixels.width, made.pixels.height, std::vector<uint8_t>(static_cast<size_t>(made.bytes))};
    return gpu.read(result, output.rgba.data(), output.rgba.size());
}

static int fail(int exit_code, const char* why) {
    std::fprintf(stderr, "upscale: %s\n", why);
    return exit_code;
}

#ifdef _WIN32
int wmain(int argc, wchar_t** argv) {
#else
int main(int argc, char** argv) {
#endif
    const std::vector<std::filesystem::path> arguments(argv + 1, argv + argc);
    const bool warp = arguments.size() == 3 && arguments[2] == "--warp";
    if (arguments.size() != 2 && !warp) return fail(2, "usage: upscale INPUT OUTPUT [--warp]");
    std::error_code absent;
    if (std::filesystem::equivalent(arguments[0], arguments[1], absent)) return fail(2, "the output is the input");

    Picture input, output;
    if (!read_picture(arguments[0], input)) return fail(2, "cannot read the input picture");
    if (const dmlc::Status status = upscale(input, output, warp); !status) return fail(1, status.message.c_str());
    if (!write_picture(arguments[1], output)) return fail(2, "cannot write the output picture");
    std::printf("%ux%u to %ux%u\n", input.width, input.height, output.width, output.height);
    return 0;
}
