# The default image with Node.js and npm.
FROM cofferdam-sandbox

RUN apt-get update \
    && apt-get install --yes --no-install-recommends nodejs npm \
    && rm -rf /var/lib/apt/lists/*
