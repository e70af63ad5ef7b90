# Publishes the scoring service to other machines, over HTTPS. See docs/containers.md.
services:
  scoring:
    environment:
      FEDFRAUD_TLS_CERTIFICATE: /tls/certificate.pem
      FEDFRAUD_TLS_KEY: /tls/key.pem
    ports: !override ["${LISTEN:-0.0.0.0:8443}:8080"]
    volumes: ["${TLS:?set TLS to the folder of certificate.pem and key.pem}:/tls:ro"]
    healthcheck:
      # The certificate names the host, and not this address.
      test:
        - CMD
        - python
        - -c
        - |
          import http.client, ssl
          service = http.client.HTTPSConnection('127.0.0.1:8080', context=ssl._create_unverified_context())
          service.request('GET', '/health')
          raise SystemExit(service.getresponse().status != 200)
