"""Running a `Program`: the interpreter, delegates, variables, and compiling what is hot."""
