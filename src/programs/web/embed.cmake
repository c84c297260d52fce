# cmake -DFOLDER=... -DOUTPUT=... -P embed.cmake: writes the source that defines page_files().
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*.html ${FOLDER}/*.css ${FOLDER}/*.js ${FOLDER}/*.svg)
set(entries "")
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  string(APPEND entries "    {\"${name}\", \"${escaped}\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"programs/web/page.hpp\"

std::span<const berth::PageFile> berth::page_files() {
  static constexpr PageFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
