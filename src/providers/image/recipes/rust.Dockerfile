# The default image with Debian's current Rust toolchain and a C compiler.
FROM cofferdam-sandbox

RUN apt-get update \
    && apt-get install --yes --no-install-recommends cargo-web gcc libc6-dev pkg-config rustc-web \
    && rm -rf /var/lib/apt/lists/*
