fn main() -> std::process::ExitCode {
    cacheslice::run()
}
