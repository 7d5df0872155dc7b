version: "2"

run:
  build-tags: [long]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    depguard:
      rules:
        remoting:
          list-mode: lax
          files: ["${base-path}/remoting/**", "!$test"]
          allow:
            - github.com/perigeemq/perigeemq/remoting
          deny:
            - pkg: github.com/perigeemq/perigeemq/
              desc: remoting knows no other folder
        store:
          list-mode: lax
          files: ["${base-path}/store/**", "!$test"]
          allow:
            - github.com/perigeemq/perigeemq/store
            - github.com/perigeemq/perigeemq/remoting/record
            - github.com/perigeemq/perigeemq/remoting/unpack
          deny:
            - pkg: github.com/perigeemq/perigeemq/
              desc: the store knows no network
        nameserver:
          list-mode: lax
          files: ["${base-path}/nameserver/**", "!$test"]
          allow:
            - github.com/perigeemq/perigeemq/nameserver
            - github.com/perigeemq/perigeemq/remoting
          deny:
            - pkg: github.com/perigeemq/perigeemq/
              desc: a NameServer knows no broker and no client
        broker:
          list-mode: lax
          files: ["${base-path}/broker/**", "!$test"]
          allow:
            - github.com/perigeemq/perigeemq/broker
            - github.com/perigeemq/perigeemq/remoting
            - github.com/perigeemq/perigeemq/store
          deny:
            - pkg: github.com/perigeemq/perigeemq/
              desc: a broker knows no NameServer and no client
        client:
          list-mode: lax
          files: ["${base-path}/client/**", "!${base-path}/client/clienttest/**", "!$test"]
          allow:
            - github.com/perigeemq/perigeemq/client
            - github.com/perigeemq/perigeemq/remoting
          deny:
            - pkg: github.com/perigeemq/perigeemq/
              desc: the SDK links no server
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [comments, common-false-positives, legacy, std-error-handling]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
