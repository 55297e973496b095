fn main() -> std::process::ExitCode {
    tripword_cli::run(std::env::args_os()).into()
}
