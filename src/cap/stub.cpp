// The source of the empty libraries that libraries.cmake makes.
