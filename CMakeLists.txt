# Nothing is compiled: CMake only creates .venv, installs Caffe and runs the demo or the tests.
cmake_minimum_required(VERSION 3.25)
project(d2c LANGUAGES NONE)

# Exactly this version, since onnxruntime has no build for a later one.
file(STRINGS .python-version python_version)
find_package(Python3 ${python_version} EXACT REQUIRED COMPONENTS Interpreter)

set(venv "${CMAKE_SOURCE_DIR}/.venv")
set(bin "${venv}/bin")

# Caffe builds exist for Linux x86-64 only; elsewhere the demo needs the PyTorch engine.
if(CMAKE_HOST_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_HOST_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(demo_requirement ".")
else()
  set(demo_requirement ".[torch]")
endif()

function(add_environment name requirement)
  add_custom_command(
    OUTPUT "${venv}/${name}.installed"
    COMMAND "${Python3_EXECUTABLE}" -m venv "${venv}"
    COMMAND "${bin}/python" -m pip install --quiet --editable "${requirement}"
    COMMAND "${CMAKE_COMMAND}" -E touch "${venv}/${name}.installed"
    DEPENDS pyproject.toml
    WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}"
    COMMENT "Installing ${requirement} into .venv"
    USES_TERMINAL VERBATIM)
  add_custom_target(${name}
    COMMAND "${bin}/d2c" setup
    DEPENDS "${venv}/${name}.installed"
    USES_TERMINAL VERBATIM)
endfunction()

add_environment(setup "${demo_requirement}")
add_environment(setup-tests ".[test]")

add_custom_target(demo
  COMMAND "${bin}/d2c" demo
  WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)
add_dependencies(demo setup)

add_custom_target(check
  COMMAND "${bin}/ruff" check .
  COMMAND "${bin}/ruff" format --check .
  COMMAND "${bin}/mypy"
  COMMAND "${bin}/pytest" -q --numprocesses 2 --dist worksteal
  WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)
add_dependencies(check setup-tests)
