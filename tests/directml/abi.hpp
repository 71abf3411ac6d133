// The functions that abi_facts.py writes its expressions in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <type_traits>

#include "../standin/src/sdk.hpp"

template <class T>
constexpr int kind() {
    if constexpr (std::is_void_v<T>) return 0;
    else if constexpr (std::is_pointer_v<T> || std::is_reference_v<T>) return 100;
    else if constexpr (std::is_floating_point_v<T>) return 200 + sizeof(T);
    else if constexpr (std::is_class_v<T> || std::is_union_v<T> || std::is_array_v<T>) return 300 + sizeof(T);
    else return sizeof(T);
}

template <class Result, class... Parameters>
constexpr std::array<int, 1 + sizeof...(Parameters)> kinds(Result (*)(Parameters...)) {
    return {kind<Result>(), kind<Parameters>()...};
}

template <class Result, class Interface, class... Parameters>
constexpr auto kinds(Result (Interface::*)(Parameters...)) {
    return kinds(static_cast<Result (*)(Parameters...)>(nullptr));
}

template <class Function>
constexpr size_t arity(Function function) {
    return kinds(function).size() - 1;
}

// To g++ and MinGW, a pointer to a virtual method starts with 1 + its offset in the vtable.
template <class Method>
size_t slot(Method method) {
    size_t offset;
    std::memcpy(&offset, &method, sizeof offset);
    return (offset - 1) / sizeof(void*);
}

inline unsigned long long half(const GUID& guid, int which) {
    unsigned long long halves[2];
    std::memcpy(halves, &guid, sizeof halves);
    return halves[which];
}
