//! The `tripword` command.
