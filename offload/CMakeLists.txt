tierline_layer(offload ABOVE policy FOLDERS checkpoint device libc optim simulator)
target_include_directories(tierline_offload SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${HWY_INCLUDE_DIR})
# These define macros that change the headers that they include.
set_source_files_properties(checkpoint/checksum.cc checkpoint/checksum_avx2.cc json.cc
                            optim/kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(checkpoint/checksum_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)

# libtierline.so, the one runtime of a process. It exports api.h and nothing else, and carries its
# own C++ library, so that preloading it never decides which libstdc++ the job gets.
if(NOT TIERLINE_SANITIZE)
  add_library(tierline SHARED shared/private_heap.cc)
  target_link_libraries(tierline PRIVATE
    -Wl,--whole-archive tierline_offload -Wl,--no-whole-archive)
  target_include_directories(tierline INTERFACE
    $<BUILD_INTERFACE:$<TARGET_PROPERTY:tierline_offload,INTERFACE_INCLUDE_DIRECTORIES>>)
  # Symbols are bound at load because the lazy resolver needs more stack than a signal handler has.
  target_link_options(tierline PRIVATE -static-libstdc++ -static-libgcc
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/shared/exports.map
    LINKER:-z,now LINKER:-z,nodelete LINKER:--no-undefined)
endif()
