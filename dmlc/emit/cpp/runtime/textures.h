// ---- Textures: DirectML takes only buffers, so frames are copied ----

namespace dmlc {

// Copies between 2D textures and the buffer of one pixel port. Create it again after a resize.
// The frame is the top left of the first mip. Texture and buffer are left in the states that they were in.
class TextureCopy {
public:
    Status create(ID3D12Device* device, const TensorInfo& port) {
        const Pixels& pixels = port.pixels;
        if (!device) return detail::refuse("the device is null");
        if (pixels.format == DXGI_FORMAT_UNKNOWN) {
            return detail::refuse(std::string(port.name) + " has no texture format; compile with --pixels bgra8");
        }
        // D3D12 wants rows and planes aligned. Where the port's are not, they pass through a buffer where they are.
        const bool aligned =
            pixels.pitch % row_alignment == 0 && UINT64{pixels.pitch} * pixels.height % plane_alignment == 0;
        const UINT pitch =
            aligned ? pixels.pitch : (pixels.pitch + plane_alignment - 1) / plane_alignment * plane_alignment;
        detail::Ref<ID3D12Resource> staging;
        DMLC_TRY(detail::create_buffer(device, D3D12_HEAP_TYPE_DEFAULT, aligned ? 0 : UINT64{pitch} * rows(pixels),
                                       staging));
        port_ = port;
        copy_pitch_ = pitch;
        staging_ = std::move(staging);
        return {};
    }

    // `state` is the texture's, and `item` the frame's index in the port's batch.
    Status record_to_buffer(ID3D12GraphicsCommandList* list, ID3D12Resource* texture, D3D12_RESOURCE_STATES state,
                            Buffer buffer, UINT item = 0) const {
        DMLC_TRY(locate_frame(list, texture, buffer, item));
        copy_planes(list, texture, state, staging_ ? Buffer(staging_.get()) : buffer, true);
        if (staging_) copy_rows(list, staging_.get(), copy_pitch_, buffer, port_.pixels.pitch);
        return {};
    }

    Status record_to_texture(ID3D12GraphicsCommandList* list, Buffer buffer, ID3D12Resource* texture,
                             D3D12_RESOURCE_STATES state, UINT item = 0) const {
        DMLC_TRY(locate_frame(list, texture, buffer, item));
        if (staging_) copy_rows(list, buffer, port_.pixels.pitch, staging_.get(), copy_pitch_);
        copy_planes(list, texture, state, staging_ ? Buffer(staging_.get()) : buffer, false);
        return {};
    }

private:
    static constexpr UINT row_alignment = D3D12_TEXTURE_DATA_PITCH_ALIGNMENT;
    static constexpr UINT plane_alignment = D3D12_TEXTURE_DATA_PLACEMENT_ALIGNMENT;
    static constexpr auto source = D3D12_RESOURCE_STATE_COPY_SOURCE, target = D3D12_RESOURCE_STATE_COPY_DEST;

    static UINT rows(const Pixels& pixels) {
        return pixels.height + (pixels.format == DXGI_FORMAT_NV12 ? pixels.height / 2 : 0);
    }

    // A copy moves bytes, so a format's sRGB and typeless forms serve as well.
    static DXGI_FORMAT plain(DXGI_FORMAT format) {
        switch (format) {
            case DXGI_FORMAT_B8G8R8A8_TYPELESS:
            case DXGI_FORMAT_B8G8R8A8_UNORM_SRGB: return DXGI_FORMAT_B8G8R8A8_UNORM;
            case DXGI_FORMAT_B8G8R8X8_TYPELESS:
            case DXGI_FORMAT_B8G8R8X8_UNORM_SRGB: return DXGI_FORMAT_B8G8R8X8_UNORM;
            case DXGI_FORMAT_R8G8B8A8_TYPELESS:
            case DXGI_FORMAT_R8G8B8A8_UNORM_SRGB: return DXGI_FORMAT_R8G8B8A8_UNORM;
            case DXGI_FORMAT_R16G16B16A16_TYPELESS: return DXGI_FORMAT_R16G16B16A16_FLOAT;
            case DXGI_FORMAT_R8_TYPELESS: return DXGI_FORMAT_R8_UNORM;
            default: return format;
        }
    }

    // Checks the arguments, and moves `buffer` on to the frame `item`.
    Status locate_frame(ID3D12GraphicsCommandList* list, ID3D12Resource* texture, Buffer& buffer, UINT item) const {
        if (!copy_pitch_) return detail::refuse("TextureCopy::create has not succeeded");
        const auto refuse = [&](const std::string& why) { return detail::refuse(port_.name + (": " + why)); };
        const Pixels& pixels = port_.pixels;
        if (!list || !texture) return refuse("the command list or the texture is null");
        if (item >= port_.sizes[0]) return refuse("its batch has " + std::to_string(port_.sizes[0]) + " frames");
        const D3D12_RESOURCE_DESC desc = detail::returned(texture, &ID3D12Resource::GetDesc);
        if (desc.Dimension != D3D12_RESOURCE_DIMENSION_TEXTURE2D || desc.SampleDesc.Count != 1 ||
            plain(desc.Format) != pixels.format || desc.Width < pixels.width || desc.Height < pixels.height) {
            return refuse("it needs a 2D texture of DXGI format " + std::to_string(pixels.format) + ", at least " +
                          std::to_string(pixels.width) + "x" + std::to_string(pixels.height) + ", not multisampled");
        }
        if (const char* why = detail::unfit(buffer, port_.bytes))
            return refuse(std::string("its buffer is unfit: ") + why);
        buffer.offset += UINT64{item} * pixels.pitch * rows(pixels);
        if (!staging_ && buffer.offset % plane_alignment) return refuse("the frame's offset must be a multiple of 512");
        return {};
    }

    void copy_planes(ID3D12GraphicsCommandList* list, ID3D12Resource* texture, D3D12_RESOURCE_STATES state,
                     Buffer buffer, bool to_buffer) const {
        const detail::InState texture_state(list, texture, to_buffer ? source : target, state);
        const detail::InState buffer_state(list, buffer.resource, to_buffer ? target : source);
        const D3D12_RESOURCE_DESC desc = detail::returned(texture, &ID3D12Resource::GetDesc);
        const Pixels& pixels = port_.pixels;
        const bool planar = pixels.format == DXGI_FORMAT_NV12;
        for (UINT plane = 0; plane < (planar ? 2u : 1u); ++plane) {
            const DXGI_FORMAT format = !planar ? desc.Format
                                       : plane ? DXGI_FORMAT_R8G8_TYPELESS
                                               : DXGI_FORMAT_R8_TYPELESS;
            const D3D12_BOX box{0, 0, 0, pixels.width >> plane, pixels.height >> plane, 1};
            D3D12_TEXTURE_COPY_LOCATION in_texture{texture, D3D12_TEXTURE_COPY_TYPE_SUBRESOURCE_INDEX, {}};
            in_texture.SubresourceIndex = plane * desc.MipLevels * desc.DepthOrArraySize;
            D3D12_TEXTURE_COPY_LOCATION in_buffer{buffer.resource, D3D12_TEXTURE_COPY_TYPE_PLACED_FOOTPRINT, {}};
            in_buffer.PlacedFootprint = {buffer.offset + UINT64{plane} * copy_pitch_ * pixels.height,
                                         {format, box.right, box.bottom, 1, copy_pitch_}};
            list->CopyTextureRegion(to_buffer ? &in_buffer : &in_texture, 0, 0, 0, to_buffer ? &in_texture : &in_buffer,
                                    &box);
        }
    }

    void copy_rows(ID3D12GraphicsCommandList* list, Buffer from, UINT64 from_pitch, Buffer to, UINT64 to_pitch) const {
        const detail::InState read(list, from.resource, source), written(list, to.resource, target);
        for (UINT row = 0; row < rows(port_.pixels); ++row) {
            list->CopyBufferRegion(to.resource, to.offset + row * to_pitch, from.resource,
                                   from.offset + row * from_pitch, port_.pixels.pitch);
        }
    }

    TensorInfo port_{};
    UINT copy_pitch_ = 0;
    detail::Ref<ID3D12Resource> staging_;
};

}  // namespace dmlc
