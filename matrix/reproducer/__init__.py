"""One file that shows a failure with nothing but torch and Triton, and the trial that checks it."""
