fn main() -> std::process::ExitCode {
    unstale::cli::main()
}
