"""From the entries under `jobs:`, and the files that they name, to single jobs with their inputs."""
