#include <fstream>
#include <string>

#include "picture.h"

bool read_picture(const std::filesystem::path& path, Picture& picture) {
    std::ifstream file(path, std::ios::binary);
    std::string magic;
    int white = 0;
    file >> magic >> picture.width >> picture.height >> white;
    file.ignore();
    if (magic != "P6" || white != 255) return false;
    char pixel[] = {0, 0, 0, '\xFF'};
    for (uint64_t left = uint64_t{picture.width} * picture.height; left && file.read(pixel, 3); --left) {
        picture.rgba.insert(picture.rgba.end(), pixel, pixel + 4);
    }
    return file.good();
}

bool write_picture(const std::filesystem::path& path, const Picture& picture) {
    std::ofstream file(path, std::ios::binary);
    file << "P6\n" << picture.width << " " << picture.height << "\n255\n";
    for (size_t i = 0; i < picture.rgba.size(); i += 4) file.write(reinterpret_cast<const char*>(&picture.rgba[i]), 3);
    return file.flush().good();
}
