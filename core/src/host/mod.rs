//! Host scope.
