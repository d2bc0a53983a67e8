"""Sessions, the interpreter, delegates, the compiler and its back ends."""
