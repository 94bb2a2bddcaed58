# Source this from the repository's root. It starts a Wine of our own, which ends with the script.
export WINEPREFIX=$PWD/build/wine WINEDEBUG=-all LC_ALL=C.UTF-8
# NumPy needs functions that only Microsoft's C runtime has. A crash must not wait in a debugger.
export WINEDLLOVERRIDES="ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;winedbg.exe,mscoree,mshtml=d"

# Wine's services keep the output of the program that starts them open, and would hang its reader.
mkdir -p "$WINEPREFIX"
wineserver --kill --wait || true
wineserver --persistent 2>/dev/null
trap 'wineserver --kill' EXIT
{ wine wineboot && wine winecfg -v win10; } </dev/null >/dev/null 2>&1
