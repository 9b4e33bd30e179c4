"""Values that no kernel wrote, followed while the test runs. docs/compile-mode.md says what users see."""
