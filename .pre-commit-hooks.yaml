- id: irc-check
  name: irc check
  description: Report the problems in TVMScript and Relay
  entry: irc check --force-exclude
  language: rust
  files: \.(tir|relax|relay|rly|py)$
  require_serial: true
- id: irc-fmt
  name: irc fmt
  description: Tidy the layout of TVMScript and Relay files
  entry: irc fmt --force-exclude
  language: rust
  files: \.(tir|relax|relay|rly)$
  require_serial: true
