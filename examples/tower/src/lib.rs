//! The tower layer around a real HTTP client.
