// ---- Weights: stored once, and laid out for the chosen variant as they are uploaded ----

namespace dmlc {

// Where a graph's weights file is. It is read by `create` and by each `resize`, and not held in between.
struct Weights {
    static Weights file(std::filesystem::path path) { return {std::move(path), nullptr, 0}; }
    static Weights beside_executable(const char* name) { return file(detail::executable_folder() / name); }
    // The bytes of that file. They are not copied, so they must last until the final `resize`.
    static Weights memory(const void* data, size_t size) { return {{}, data, size}; }

    std::filesystem::path path;
    const void* data = nullptr;
    size_t size = 0;
};

namespace detail {

// The start of a weights file. The generated code holds the one that it expects.
struct WeightsHeader {
    char magic[8];
    uint32_t version;
    uint32_t crc;
    uint64_t bytes;
};

// How to fill one buffer from the file. The axes are in the buffer's memory order, and a size of 0 ends them.
// With no axes, one item fills the buffer, whatever its size.
struct WeightCopy {
    UINT buffer;
    UINT64 source_offset;
    UINT source_item_bytes, item_bytes;  // They differ only between float32 and float16.
    UINT sizes[8], source_strides[8];
};

inline uint32_t crc32(const uint8_t* data, size_t size) {
    static const auto tables = [] {
        std::array<std::array<uint32_t, 256>, 8> made{};
        for (uint32_t byte = 0; byte < 256; ++byte) {
            uint32_t crc = byte;
            for (auto& table : made) {
                for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0u);
                table[byte] = crc;
            }
        }
        return made;
    }();
    uint32_t crc = ~0u;
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word;
        std::memcpy(&word, data, 8);
        word ^= crc;
        const auto part = [&](size_t byte) { return tables[7 - byte][(word >> 8 * byte) & 255]; };
        crc = part(0) ^ part(1) ^ part(2) ^ part(3) ^ part(4) ^ part(5) ^ part(6) ^ part(7);
    }
    for (; size; ++data, --size) crc = (crc >> 8) ^ tables[0][(crc ^ *data) & 255];
    return ~crc;
}

// Rounds to the nearest float16, ties to even.
inline uint16_t narrow(uint32_t single) {
    const uint32_t sign = (single >> 16) & 0x8000, magnitude = single & 0x7FFFFFFF, exponent = magnitude >> 23;
    if (exponent >= 143) return static_cast<uint16_t>(sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00));
    if (exponent < 102) return static_cast<uint16_t>(sign);
    const bool normal = exponent >= 113;
    const uint32_t bits = normal ? magnitude - (112u << 23) : (magnitude & 0x7FFFFF) | 0x800000;
    const uint32_t dropped = normal ? 13 : 126 - exponent;
    return static_cast<uint16_t>(sign | (bits + (1u << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped);
}

inline float widen(uint16_t half) {
    const uint32_t magnitude = half & 0x7FFFu;
    const uint32_t bits = (magnitude << 13) + ((magnitude >= 0x7C00 ? 224u : 112u) << 23);
    float value = static_cast<float>(magnitude) / (1 << 24);
    if (magnitude >= 0x400) std::memcpy(&value, &bits, 4);
    return half & 0x8000 ? -value : value;
}

// Writes in order, since upload memory is write-combined. Returns the end of what it wrote.
template <class Source, class Convert>
uint8_t* gather(const WeightCopy& copy, size_t axis, const uint8_t* from, uint8_t* to, Convert convert) {
    const bool innermost = axis == 7 || copy.sizes[axis + 1] == 0;
    const size_t step = copy.source_strides[axis] * sizeof(Source);
    for (size_t i = 0, count = copy.sizes[axis]; i < count; ++i) {
        if (innermost) {
            Source stored;
            std::memcpy(&stored, from + i * step, sizeof stored);
            const auto item = convert(stored);
            std::memcpy(to, &item, sizeof item);
            to += sizeof item;
        } else {
            to = gather<Source>(copy, axis + 1, from + i * step, to, convert);
        }
    }
    return to;
}

inline void unpack(const WeightCopy& copy, const uint8_t* payload, uint8_t* to, UINT64 bytes) {
    const uint8_t* from = payload + copy.source_offset;
    const auto same = [](auto item) { return item; };
    if (copy.sizes[0] == 0)
        for (UINT64 at = 0; at < bytes; at += copy.item_bytes) std::memcpy(to + at, from, copy.item_bytes);
    else if (copy.item_bytes < copy.source_item_bytes) gather<uint32_t>(copy, 0, from, to, narrow);
    else if (copy.item_bytes > copy.source_item_bytes) gather<uint16_t>(copy, 0, from, to, widen);
    else if (copy.sizes[1] == 0) std::memcpy(to, from, size_t{copy.sizes[0]} * copy.item_bytes);
    else if (copy.item_bytes == 1) gather<uint8_t>(copy, 0, from, to, same);
    else if (copy.item_bytes == 2) gather<uint16_t>(copy, 0, from, to, same);
    else if (copy.item_bytes == 4) gather<uint32_t>(copy, 0, from, to, same);
    else gather<uint64_t>(copy, 0, from, to, same);
}

// A weights file's bytes, checked against the code.
class LoadedWeights {
public:
    Status load(const Weights& source, const WeightsHeader& expected) {
        if (expected.bytes == 0) return {};
        const auto total = static_cast<size_t>(sizeof expected + expected.bytes);
        const auto path = source.path.u8string();
        const std::string name = source.data ? "the weights in memory" : std::string(path.begin(), path.end());
        if (source.data) {
            start_ = static_cast<const uint8_t*>(source.data);
            return verify(name, source.size, expected);
        }
        std::ifstream file(source.path, std::ios::binary);
        if (!file) return refuse("cannot open the weights file '" + name + "'");
        read_.reset(new (std::nothrow) uint8_t[total + 1]);  // One more byte shows a file that is too long.
        if (!read_) return check(E_OUTOFMEMORY, "read the weights");
        file.read(reinterpret_cast<char*>(read_.get()), static_cast<std::streamsize>(total + 1));
        start_ = read_.get();
        return verify(name, static_cast<size_t>(file.gcount()), expected);
    }

    const uint8_t* payload() const { return start_ + sizeof(WeightsHeader); }

private:
    Status verify(const std::string& name, size_t size, const WeightsHeader& expected) const {
        WeightsHeader found{};
        if (size >= sizeof found) std::memcpy(&found, start_, sizeof found);
        if (std::memcmp(found.magic, expected.magic, sizeof found.magic)) return refuse(name + ": not dmlc weights");
        if (found.version != expected.version) {
            return refuse(name + ": format version " + std::to_string(found.version) + ", and this code reads " +
                          std::to_string(expected.version));
        }
        if (found.crc != expected.crc || found.bytes != expected.bytes) {
            return refuse(name + ": built for other code; take both from one run of dmlc compile");
        }
        if (size - sizeof found != found.bytes || crc32(payload(), size - sizeof found) != found.crc) {
            return refuse(name + ": damaged or cut short");
        }
        return {};
    }

    std::unique_ptr<uint8_t[]> read_;
    const uint8_t* start_ = nullptr;
};

}  // namespace detail
}  // namespace dmlc
