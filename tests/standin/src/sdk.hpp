// The real headers, for WSL or for Windows.
#pragma once

#define DML_TARGET_VERSION 0x6400
#define INITGUID
#ifdef _WIN32
#include <windows.h>
#undef GetMessage
#define _Maybenull_
#include <d3d12.h>
#include <d3d12sdklayers.h>
#include <dxgi1_6.h>
// DirectML.dll is built by MSVC, whose methods return a struct through a pointer that follows `this`.
#define GetBindingProperties() *GetBindingProperties(DML_BINDING_PROPERTIES* RetVal)
#include <DirectML.h>
#undef GetBindingProperties
#else
#include <wsl/winadapter.h>

#include <DirectML.h>
#include <dxcore.h>
#endif
