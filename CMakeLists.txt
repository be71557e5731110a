cmake_minimum_required(VERSION 3.18...4.0)
project(riskfit LANGUAGES CXX)

option(RISKFIT_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "riskfit's kernels use vector extensions: build with GCC or Clang (clang-cl on Windows).")
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

if(RISKFIT_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# From Python 3.12, one module on the stable ABI serves every later version.
nanobind_add_module(_native STABLE_ABI NB_STATIC NOMINSIZE native/module.cpp)

function(add_build name lanes)
  add_library(${name} OBJECT native/kernels.cpp)
  target_compile_definitions(${name} PRIVATE BUILD=${name} LANES=${lanes})
  # Double-double arithmetic needs every operation rounded exactly as written.
  set(flags -ffp-contract=off -fno-math-errno -Wno-psabi ${ARGN})
  if(MSVC)
    list(TRANSFORM flags PREPEND /clang:)
  endif()
  target_compile_options(${name} PRIVATE ${flags})
  target_link_libraries(_native PRIVATE ${name})
endfunction()

add_build(portable 2)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ cstddef RISKFIT_X86)
# Asking the processor what it supports needs a runtime library that clang-cl does not link.
if(RISKFIT_X86 AND NOT MSVC)
  target_compile_definitions(_native PRIVATE RISKFIT_X86)
  add_build(avx2 4 -mavx2 -mfma)
  if(RISKFIT_SANITIZE)
    # Eight lanes in ordinary instructions, so that any processor can check the widest layout.
    target_compile_definitions(_native PRIVATE RISKFIT_EMULATE_AVX512)
    add_build(avx512 8)
  else()
    add_build(avx512 8 -mavx512f -mavx512dq -mfma)
  endif()
endif()

install(TARGETS _native LIBRARY DESTINATION riskfit)
