// Picture files: all that Windows can decode in and PNG out, or PPM on WSL.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

struct Picture {
    uint32_t width = 0, height = 0;
    std::vector<uint8_t> rgba;
};

bool read_picture(const std::filesystem::path& path, Picture& picture);
bool write_picture(const std::filesystem::path& path, const Picture& picture);
