"""The guest SDK. The freestanding C libraries are in the `c` folder beside this file."""
