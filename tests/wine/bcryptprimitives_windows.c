/* A DLL that Wine 8 lacks, and that every wheel written in Rust needs for its random numbers. */
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *data, SIZE_T bytes) {
    return RtlGenRandom(data, (ULONG)bytes);
}
