# find_package(Tierline) defines:
#   Tierline::runtime  libtierline.so and its headers
#   Tierline::torch    the plugin, compiled here against your libtorch, which it also links
#
# libtorch is located but its own package is not loaded, because for a CUDA build that would need
# the CUDA toolkit and would probe the GPU. Call find_package(Torch) too if you want all of it.
if(TARGET Tierline::torch)
  return()
endif()

get_filename_component(Tierline_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

# The last resort is the torch that pip installed beside Tierline.
find_path(Tierline_TORCH_CONFIG_DIR TorchConfig.cmake
  HINTS "${Torch_DIR}" "${Torch_ROOT}" ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH
        "${Tierline_PREFIX}/../torch"
  PATH_SUFFIXES Torch share/cmake/Torch
  NO_CACHE)
if(NOT Tierline_TORCH_CONFIG_DIR)
  set(Tierline_FOUND FALSE)
  set(Tierline_NOT_FOUND_MESSAGE "libtorch was not found; add its folder to CMAKE_PREFIX_PATH")
  return()
endif()
get_filename_component(Tierline_TORCH "${Tierline_TORCH_CONFIG_DIR}/../../.." ABSOLUTE)

file(STRINGS "${Tierline_TORCH_CONFIG_DIR}/TorchConfigVersion.cmake" Tierline_TORCH_VERSION
     REGEX "set\\(PACKAGE_VERSION \"" LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+" Tierline_TORCH_VERSION "${Tierline_TORCH_VERSION}")
if(Tierline_TORCH_VERSION VERSION_LESS 2.11)
  set(Tierline_FOUND FALSE)
  set(Tierline_NOT_FOUND_MESSAGE
      "torch ${Tierline_TORCH_VERSION} in ${Tierline_TORCH} is not supported; use 2.11 or later")
  return()
endif()

add_library(Tierline::runtime SHARED IMPORTED)
set_target_properties(Tierline::runtime PROPERTIES
  IMPORTED_LOCATION "${Tierline_PREFIX}/lib/libtierline.so"
  INTERFACE_INCLUDE_DIRECTORIES "${Tierline_PREFIX}/include"
  INTERFACE_COMPILE_FEATURES cxx_std_20)

file(GLOB Tierline_PLUGIN_SOURCES "${Tierline_PREFIX}/share/torch/*.cc"
     "${Tierline_PREFIX}/share/torch/checkpoint/*.cc" "${Tierline_PREFIX}/share/torch/optim/*.cc")
add_library(tierline_torch SHARED EXCLUDE_FROM_ALL ${Tierline_PLUGIN_SOURCES})
add_library(Tierline::torch ALIAS tierline_torch)
# Two batches, since each spends most of its time on torch's headers.
set_target_properties(tierline_torch PROPERTIES
  CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN ON
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 14 CXX_SCAN_FOR_MODULES OFF)
# Whatever your build type: NDEBUG changes libtorch's class layouts, and every operator passes here.
target_compile_options(tierline_torch PRIVATE -O2 -DNDEBUG)
target_include_directories(tierline_torch SYSTEM PUBLIC
  "${Tierline_TORCH}/include" "${Tierline_TORCH}/include/torch/csrc/api/include")
target_link_libraries(tierline_torch
  PUBLIC Tierline::runtime "${Tierline_TORCH}/lib/libtorch_cpu.so" "${Tierline_TORCH}/lib/libc10.so"
  PRIVATE ${CMAKE_DL_LIBS})

# A program that uses CUDA has called find_package(Torch), which finds the toolkit.
if(TARGET CUDA::cudart AND EXISTS "${Tierline_TORCH}/lib/libc10_cuda.so")
  target_sources(tierline_torch PRIVATE "${Tierline_PREFIX}/share/torch/cuda/cuda.cc")
  target_link_libraries(tierline_torch PRIVATE CUDA::cudart "${Tierline_TORCH}/lib/libc10_cuda.so")
endif()
