# A script: writes the C file OUTPUT, which holds each of FILES under its path below ROOT.
set(code "#include \"cuda/runtime/sources.h\"\n\nconst nt_source_file nt_embedded_files[] = {\n")
foreach(file IN LISTS FILES)
  file(RELATIVE_PATH name "${ROOT}" "${file}")
  file(READ "${file}" text)
  string(REPLACE "\\" "\\\\" text "${text}")
  string(REPLACE "\"" "\\\"" text "${text}")
  string(REPLACE "?" "\\?" text "${text}") # or C11 would read trigraphs
  string(REPLACE "\n" "\\n\"\n\"" text "${text}")
  string(APPEND code "{\"${name}\",\n\"${text}\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${code}{NULL, NULL}};\n")
