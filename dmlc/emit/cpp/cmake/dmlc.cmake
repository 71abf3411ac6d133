# CMake functions for dmlc's graphs. `dmlc compile --cmake-module` prints where this file is.
include_guard(GLOBAL)

set(DMLC_DIRECTML_REDIST "" CACHE PATH "An unzipped Microsoft.AI.DirectML package, to build against and to deploy")

# Gives `target` what the generated code in `folder` needs.
function(dmlc_configure target folder)
    target_compile_features(${target} PUBLIC cxx_std_17)
    target_compile_definitions(${target} PUBLIC DML_TARGET_VERSION=0x6400)
    target_include_directories(${target} PUBLIC "${folder}")
    if(MSVC)
        target_compile_options(${target} PRIVATE /bigobj)
    endif()

    if(DMLC_DIRECTML_REDIST)
        target_include_directories(${target} SYSTEM BEFORE PUBLIC "${DMLC_DIRECTML_REDIST}/include")
    elseif(MINGW)
        find_path(DMLC_DIRECTML_INCLUDE DirectML.h REQUIRED DOC "A folder that holds only DirectML.h")
        target_include_directories(${target} SYSTEM PUBLIC "${DMLC_DIRECTML_INCLUDE}")
    endif()
    if(NOT WIN32)
        find_path(DMLC_DIRECTX_HEADERS wsl/winadapter.h REQUIRED DOC "The include folder of DirectX-Headers")
        set(dx "${DMLC_DIRECTX_HEADERS}")
        target_include_directories(${target} SYSTEM PUBLIC "${dx}" "${dx}/wsl/stubs" "${dx}/directx")
        set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES ${CMAKE_DL_LIBS})
        set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${CMAKE_DL_LIBS})
    endif()
endfunction()

# Copies the redistributable's library beside `target`, if DMLC_DIRECTML_REDIST is set.
function(dmlc_deploy_directml target)
    if(NOT DMLC_DIRECTML_REDIST)
        return()
    endif()
    if("${CMAKE_CXX_COMPILER_ARCHITECTURE_ID} ${CMAKE_SYSTEM_PROCESSOR}" MATCHES "^(ARM64| ARM64| aarch64)")
        set(architecture arm64)
    elseif(CMAKE_SIZEOF_VOID_P EQUAL 8)
        set(architecture x64)
    else()
        set(architecture x86)
    endif()
    if(WIN32)
        set(library "${DMLC_DIRECTML_REDIST}/bin/${architecture}-win/DirectML.dll")
    else()
        set(library "${DMLC_DIRECTML_REDIST}/bin/${architecture}-linux/libdirectml.so")
        set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH "$ORIGIN")
    endif()
    if(NOT EXISTS "${library}")
        message(FATAL_ERROR "DMLC_DIRECTML_REDIST is set, but there is no ${library}")
    endif()
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
        COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${library}" "$<TARGET_FILE_DIR:${target}>")
endfunction()

# dmlc_add_graph(target MODEL file [NAME name] [EMBED_WEIGHTS] [OPTIONS ...])
#
# Adds NAME_graph.h and its code to `target`, and compiles the model again whenever it or its weights change.
# NAME is the file's by default. OPTIONS go to `dmlc compile`, which runs in the current source folder.
function(dmlc_add_graph target)
    cmake_parse_arguments(PARSE_ARGV 1 arg "EMBED_WEIGHTS" "MODEL;NAME" "OPTIONS")
    if(NOT arg_MODEL OR arg_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "usage: dmlc_add_graph(target MODEL file [NAME name] [EMBED_WEIGHTS] [OPTIONS ...])")
    endif()
    find_program(DMLC_EXECUTABLE dmlc REQUIRED)
    get_filename_component(model "${arg_MODEL}" ABSOLUTE)
    if(NOT arg_NAME)
        get_filename_component(arg_NAME "${model}" NAME_WE)
        string(REGEX REPLACE "[^A-Za-z0-9]+" "_" arg_NAME "${arg_NAME}")
        string(TOLOWER "${arg_NAME}" arg_NAME)
    endif()
    if(NOT arg_NAME MATCHES "^[a-z][a-z0-9]*(_[a-z0-9]+)*$")
        message(FATAL_ERROR "dmlc_add_graph needs a NAME in lower case like my_model, not '${arg_NAME}'")
    endif()

    set(folder "${CMAKE_CURRENT_BINARY_DIR}/dmlc/${target}/${arg_NAME}")
    set(stem "${folder}/${arg_NAME}_graph")
    if(arg_EMBED_WEIGHTS)
        list(APPEND arg_OPTIONS --embed-weights)
        set(weights "${stem}_weights.cpp")
    else()
        set(weights "${stem}.weights")
        add_custom_command(TARGET ${target} POST_BUILD VERBATIM
            COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${weights}" "$<TARGET_FILE_DIR:${target}>")
    endif()
    add_custom_command(
        OUTPUT "${stem}.cpp" "${stem}.h" "${weights}"
        COMMAND "${DMLC_EXECUTABLE}" compile "${model}" -o "${folder}" --name ${arg_NAME} --depfile "${stem}.d" ${arg_OPTIONS}
        DEPENDS "${model}"
        DEPFILE "${stem}.d"
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
        COMMENT "Compiling the graph ${arg_NAME}"
        VERBATIM)
    target_sources(${target} PRIVATE "${stem}.cpp" "${stem}.h" "${weights}")
    dmlc_configure(${target} "${folder}")
    dmlc_deploy_directml(${target})
endfunction()
