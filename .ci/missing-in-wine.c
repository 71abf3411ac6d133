// Functions of Windows that Wine 8 lacks, and that NumPy and safetensors call.
#include <windows.h>
#include <ntsecapi.h>

#define EXPORT __declspec(dllexport)

typedef struct { float real, imaginary; } FloatComplex;
typedef struct { double real, imaginary; } DoubleComplex;

EXPORT float crealf(FloatComplex z) { return z.real; }
EXPORT float cimagf(FloatComplex z) { return z.imaginary; }
EXPORT double creal(DoubleComplex z) { return z.real; }
EXPORT double cimag(DoubleComplex z) { return z.imaginary; }
// MSVC's long double is a double.
EXPORT double creall(DoubleComplex z) { return z.real; }
EXPORT double cimagl(DoubleComplex z) { return z.imaginary; }

EXPORT BOOL ProcessPrng(BYTE *data, SIZE_T size) { return RtlGenRandom(data, size); }
