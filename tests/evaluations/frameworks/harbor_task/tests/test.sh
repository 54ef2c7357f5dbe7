#!/bin/bash
[[ $(cat </dev/tcp/127.0.0.1/80) == "hello from 33" && $(cat /app/note) == done ]]
echo $((!$?)) >/logs/verifier/reward.txt
