version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, funlen, gocritic, misspell, nilerr, revive, unconvert, unparam]
  settings:
    funlen: {lines: 80, statements: 60}
    misspell:
      ignore-rules: [initialised, initialise, initialises]
    depguard:
      rules:
        core:
          files: ["**/pkg/cloudapi/*.go", "**/pkg/instances/*.go", "**/pkg/routes/*.go", "**/pkg/loadbalancers/*.go", "**/pkg/providers/*.go", "**/pkg/providers/providertest/*.go"]
          deny:
            - {pkg: github.com/hetznercloud, desc: the core imports no cloud SDK}
            - {pkg: github.com/gophercloud, desc: the core imports no cloud SDK}
        product:
          files: ["**/cmd/**", "**/pkg/**", "**/internal/**", "!$test"]
          deny:
            - {pkg: github.com/causeway-ccm/causeway/e2e, desc: simulators are for tests}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/causeway-ccm/causeway]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
