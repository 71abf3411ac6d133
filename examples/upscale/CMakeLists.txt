cmake_minimum_required(VERSION 3.21)
project(upscale LANGUAGES CXX)

find_program(DMLC_EXECUTABLE dmlc REQUIRED)
execute_process(COMMAND "${DMLC_EXECUTABLE}" compile --cmake-module
    OUTPUT_VARIABLE dmlc_module OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
include("${dmlc_module}")

add_executable(upscale main.cpp)
dmlc_add_graph(upscale MODEL ../../graphs/superres.yaml EMBED_WEIGHTS OPTIONS --precision fp16 --pixels rgba8)

if(WIN32)
    target_sources(upscale PRIVATE picture_wic.cpp)
    target_link_libraries(upscale PRIVATE ole32 windowscodecs)
else()
    target_sources(upscale PRIVATE picture_ppm.cpp)
endif()
if(MINGW)
    target_link_options(upscale PRIVATE -municode -static)
endif()
