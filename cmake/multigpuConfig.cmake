# Defines multigpu::multigpu, the shared library, and multigpu::static.
if(TARGET multigpu::multigpu)
  return()
endif()
get_filename_component(_multigpu_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(multigpu::multigpu SHARED IMPORTED)
set_target_properties(multigpu::multigpu PROPERTIES
  IMPORTED_LOCATION "${_multigpu_prefix}/lib/libmultigpu.so"
  INTERFACE_INCLUDE_DIRECTORIES "${_multigpu_prefix}/include")

add_library(multigpu::static STATIC IMPORTED)
set_target_properties(multigpu::static PROPERTIES
  IMPORTED_LOCATION "${_multigpu_prefix}/lib/libmultigpu.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_multigpu_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m")

unset(_multigpu_prefix)
