# Compiles each folder of `target` as one file, since headers take most of a compiler's time. So
# the files of a folder cannot share a private name.
function(tierline_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP "${group}")
  endforeach()
endfunction()

# Declares the current folder as the layer `name`: a static library `tierline_<name>` whose
# headers are included as "tierline/<name>/...".
#
# Each layer gets an include root that holds a link to its own folder alone, so an include that
# goes against the layer order does not compile.
function(tierline_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "ABOVE" "FOLDERS")
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root}/tierline)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/tierline/${name} SYMBOLIC)

  list(TRANSFORM layer_FOLDERS APPEND /*.cc OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS *.cc ${patterns})
  add_library(tierline_${name} STATIC ${sources})
  tierline_compile_by_folder(tierline_${name})
  target_include_directories(tierline_${name} PUBLIC ${root})
  target_link_libraries(tierline_${name} PUBLIC Threads::Threads ${CMAKE_DL_LIBS}
                        PRIVATE Boost::headers)
  if(layer_ABOVE)
    target_link_libraries(tierline_${name} PUBLIC tierline_${layer_ABOVE})
  endif()
endfunction()
