//! Fleet scope.
