# A cluster that is already running. A scheduler runs any code that it is sent, so use TLS.
scheduler: tls://127.0.0.1:8786
tls_ca_file: tls/ca.pem
tls_cert: tls/client.pem
tls_key: tls/client.key
workers: 2              # to wait for
wait: 120               # seconds
