name: Gatekeeper policy review
description: Checks and tests egress policies, and says on the pull request what a change lets through.

inputs:
  policies:
    description: Policy files, folders of them, or globs, one a line.
    required: true
  params:
    description: Policy parameters, one NAME=VALUE a line.
    default: ""
  given-params-only:
    description: Compare for the values under params alone, and not for every value.
    default: "false"
  within:
    description: A ceiling policy. The job fails if a policy allows anything beyond it.
    default: ""
  gateway:
    description: Check the policies as a gateway would load them.
    default: "false"
  base:
    description: The commit to compare with. Empty skips the comparison.
    default: ${{ github.event.pull_request.base.sha }}
  fail-on-widen:
    description: Fail when the change allows anything new.
    default: "false"
  comment:
    description: Post the comparison on the pull request. Needs the pull-requests write permission.
    default: "true"
  token:
    description: The token that posts the comment.
    default: ${{ github.token }}

outputs:
  widened:
    description: '"true" when the change allows anything new, or cannot be compared.'
    value: ${{ steps.review.outputs.widened }}

# Every value reaches the shell as a variable, never as part of a script.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false

    - name: Install gatekeeper
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      # -I, or a venv.py or pip.py in the pull request would be run.
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/gatekeeper"
        "$RUNNER_TEMP/gatekeeper/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH"

    - id: review
      name: Check, test and compare
      shell: bash
      env:
        POLICIES: ${{ inputs.policies }}
        PARAMS: ${{ inputs.params }}
        GIVEN_PARAMS_ONLY: ${{ inputs.given-params-only }}
        WITHIN: ${{ inputs.within }}
        GATEWAY: ${{ inputs.gateway }}
        BASE: ${{ inputs.base }}
        FAIL_ON_WIDEN: ${{ inputs.fail-on-widen }}
        COMMENT: ${{ inputs.comment }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        GH_TOKEN: ${{ inputs.token }}
      run: PATH="$RUNNER_TEMP/gatekeeper/bin:$PATH" bash "$GITHUB_ACTION_PATH/scripts/review-policies"
