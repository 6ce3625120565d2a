# The four servers that `quotaledger init` writes secrets for, each with a Secret of its own. docs/deploying.md has the commands.
enforcer:
  overlay: quotaledger-enforcer
ledger:
  overlay: quotaledger-ledger
  roles: [recorder, reconciler, biller]
api:
  overlay: quotaledger-api
  replicas: 2
console:
  overlay: quotaledger-console
  replicas: 1
