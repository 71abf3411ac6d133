// Checks TextureCopy, both ways, against a plain read of the texture. It needs D3D12 and no DirectML.
#include "dmlc_console.h"

using dmlc::Buffer;
using dmlc::Status;
using Bytes = std::vector<uint8_t>;

constexpr auto resting = D3D12_RESOURCE_STATE_NON_PIXEL_SHADER_RESOURCE;

struct Case {
    DXGI_FORMAT port_format, texture_format;
    UINT pixel_bytes, width, height, pitch;
    UINT margin;  // By how much the texture is larger than the frame.
};

static Status read_texture(dmlc::Console& gpu, ID3D12Resource* texture, const Case& test, UINT pitch, Bytes& bytes) {
    const UINT height = test.height + test.margin;
    bytes.resize(pitch * height);
    Buffer buffer;
    DMLC_TRY(gpu.allocate(bytes.size(), buffer));
    D3D12_TEXTURE_COPY_LOCATION from{texture, D3D12_TEXTURE_COPY_TYPE_SUBRESOURCE_INDEX, {}};
    D3D12_TEXTURE_COPY_LOCATION to{buffer.resource, D3D12_TEXTURE_COPY_TYPE_PLACED_FOOTPRINT, {}};
    to.PlacedFootprint.Footprint = {test.texture_format, test.width + test.margin, height, 1, pitch};
    {
        const dmlc::detail::InState read(gpu.list(), texture, D3D12_RESOURCE_STATE_COPY_SOURCE, resting);
        const dmlc::detail::InState written(gpu.list(), buffer.resource, D3D12_RESOURCE_STATE_COPY_DEST);
        gpu.list()->CopyTextureRegion(&to, 0, 0, 0, &from, nullptr);
    }
    return gpu.read(buffer, bytes.data(), bytes.size());
}

// The port holds two frames. The second goes to the texture, and comes back as the first of another buffer.
static Status run(dmlc::Console& gpu, const Case& test) {
    const UINT frame = test.pitch * test.height;
    const dmlc::TensorInfo port{"frames",
                                DML_TENSOR_DATA_TYPE_UINT8,
                                2,
                                {2, frame},
                                {frame, 1},
                                2 * frame,
                                {test.port_format, test.width, test.height, test.pitch}};
    dmlc::TextureCopy copy;
    DMLC_TRY(copy.create(gpu.device(), port));

    D3D12_HEAP_PROPERTIES heap{};
    heap.Type = D3D12_HEAP_TYPE_DEFAULT;
    const D3D12_RESOURCE_DESC desc{D3D12_RESOURCE_DIMENSION_TEXTURE2D,
                                   0,
                                   test.width + test.margin,
                                   test.height + test.margin,
                                   1,
                                   1,
                                   test.texture_format,
                                   {1, 0},
                                   D3D12_TEXTURE_LAYOUT_UNKNOWN,
                                   D3D12_RESOURCE_FLAG_NONE};
    dmlc::detail::Ref<ID3D12Resource> texture;
    const HRESULT made =
        gpu.device()->CreateCommittedResource(&heap, D3D12_HEAP_FLAG_NONE, &desc, resting, nullptr, DMLC_OUT(texture));
    DMLC_TRY(dmlc::detail::check(made, "create a texture"));

    Bytes sent(2 * frame), returned(frame), seen;
    for (size_t i = 0; i < sent.size(); ++i) sent[i] = static_cast<uint8_t>(i * 7 % 113);
    Buffer source, target;
    DMLC_TRY(gpu.allocate(port.bytes, source));
    DMLC_TRY(gpu.allocate(port.bytes, target));
    DMLC_TRY(gpu.write(source, sent.data(), sent.size()));
    DMLC_TRY(copy.record_to_texture(gpu.list(), source, texture.get(), resting, 1));
    DMLC_TRY(copy.record_to_buffer(gpu.list(), texture.get(), resting, target));
    const UINT seen_pitch = 1024;
    DMLC_TRY(read_texture(gpu, texture.get(), test, seen_pitch, seen));
    DMLC_TRY(gpu.read(target, returned.data(), returned.size()));
    for (UINT row = 0; row < test.height; ++row) {
        const auto differs = [&](const uint8_t* found) {
            return std::memcmp(found, &sent[frame + row * test.pitch], test.width * test.pixel_bytes);
        };
        if (differs(&seen[row * seen_pitch])) return {E_FAIL, "the texture differs"};
        if (differs(&returned[row * test.pitch])) return {E_FAIL, "the buffer differs"};
    }

    if (copy.record_to_buffer(gpu.list(), texture.get(), resting, target, 2)) return {E_FAIL, "took a third frame"};
    if (copy.record_to_buffer(gpu.list(), source.resource, resting, target))
        return {E_FAIL, "took a buffer as a texture"};
    return {};
}

int main(int, char**) {
    const Case cases[] = {
        {DXGI_FORMAT_B8G8R8A8_UNORM, DXGI_FORMAT_B8G8R8A8_UNORM, 4, 64, 6, 256, 0},
        {DXGI_FORMAT_B8G8R8A8_UNORM, DXGI_FORMAT_B8G8R8A8_UNORM_SRGB, 4, 37, 5, 148, 0},
        {DXGI_FORMAT_R8G8B8A8_UNORM, DXGI_FORMAT_R8G8B8A8_UNORM, 4, 70, 4, 512, 3},
        {DXGI_FORMAT_R8G8B8A8_UNORM, DXGI_FORMAT_R8G8B8A8_UNORM, 4, 64, 5, 256, 0},
        {DXGI_FORMAT_R16G16B16A16_FLOAT, DXGI_FORMAT_R16G16B16A16_FLOAT, 8, 33, 3, 264, 2},
        {DXGI_FORMAT_R8_UNORM, DXGI_FORMAT_R8_UNORM, 1, 13, 7, 13, 0},
    };
    dmlc::Console gpu;
    Status status = gpu.open();
    int passed = 0;
    for (const Case& test : cases) {
        if (status) status = run(gpu, test);
        passed += bool(status);
    }
    std::printf("%d passed %s\n", passed, status.message.c_str());
    return status ? 0 : 1;
}
