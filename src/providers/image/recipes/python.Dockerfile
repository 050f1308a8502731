# The default image with Python, pip and venv.
FROM cofferdam-sandbox

RUN apt-get update \
    && apt-get install --yes --no-install-recommends python-is-python3 python3 python3-pip python3-venv \
    && rm -rf /var/lib/apt/lists/*
