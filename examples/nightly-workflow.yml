# A nightly build and comparison on GitHub Actions. Copy it to .github/workflows/ in the repository of your manifests,
# beside a requirements.txt that pins npumake and a baseline.json from `npumake baseline`.
name: nightly

on:
  schedule:
    - cron: "30 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  regress:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install --requirement requirements.txt

      # The store spares what did not change, and the history gives the trends.
      - uses: actions/cache/restore@v4
        with:
          path: |
            .npumake
            npumake-history
            build/dashboard_files
          key: npumake-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: npumake-

      # A model that fails is for the comparison to judge. If the build leaves no report, the comparison fails too.
      - run: npumake build
        continue-on-error: true
      - run: npumake regress --baseline baseline.json

      - if: ${{ !cancelled() && hashFiles('build/summary.md') != '' }}
        run: cat build/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: dashboard
          path: |
            build/dashboard.html
            build/dashboard_files
            build/junit.xml
      - if: ${{ !cancelled() }}
        run: npumake gc --older-than 7d
      # A step of its own, since actions/cache alone saves nothing on the nights that fail.
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: |
            .npumake
            npumake-history
            build/dashboard_files
          key: npumake-${{ github.run_id }}-${{ github.run_attempt }}
