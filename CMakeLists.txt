cmake_minimum_required(VERSION 3.20)
project(relight LANGUAGES NONE)

# Every native kernel has a PyTorch twin, so a machine without a compiler still gets a working install.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
  message(WARNING "Neither GCC nor Clang was found. Relight will work, but without its native kernels.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*/*.cc)

# One library for each instruction set. They share no object code, so an older processor never
# meets an instruction that it lacks.
function(add_kernels name)
  add_library(${name} MODULE ${sources})
  target_include_directories(${name} PRIVATE native)
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_compile_options(${name} PRIVATE -O3 -Wall -Wextra -ffp-contract=fast -fno-exceptions -fno-rtti -fno-math-errno ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "lib" SUFFIX ".so" CXX_VISIBILITY_PRESET hidden)
  install(TARGETS ${name} LIBRARY DESTINATION relight/_kernels)
endfunction()

add_kernels(kernels_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(kernels_avx2 -mavx2 -mfma -mf16c)
  add_kernels(kernels_avx512 -mavx512f -mavx512vl -mavx512dq -mfma -mf16c)
endif()
