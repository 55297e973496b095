// Serves dynalite on 127.0.0.1, plain and behind TLS, with an empty table called "tripword".
// Arguments: the dynalite package, and a folder that holds server.crt and server.key.
// Prints the two ports once it is ready, and ends when its standard input closes.
'use strict'

const { once } = require('node:events')
const fs = require('node:fs')
const http = require('node:http')
const https = require('node:https')
const path = require('node:path')

const [dynalite, folder] = process.argv.slice(2)

async function listen(server) {
  server.keepAliveTimeout = 60_000
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return server.address().port
}

async function call(port, action, body) {
  const headers = {
    'Content-Type': 'application/x-amz-json-1.0',
    'X-Amz-Target': `DynamoDB_20120810.${action}`,
    'X-Amz-Date': '20000101T000000Z',
    Authorization: 'AWS4-HMAC-SHA256 Credential=test, SignedHeaders=host, Signature=test',
  }
  const request = http.request({ host: '127.0.0.1', port, method: 'POST', headers })
  const [response] = await once(request.end(JSON.stringify(body)), 'response')
  const text = Buffer.concat(await response.toArray()).toString()
  if (response.statusCode !== 200) throw new Error(`${action}: ${text}`)
  return JSON.parse(text)
}

async function main() {
  const plain = require(dynalite)({ createTableMs: 0, deleteTableMs: 0 })
  const [cert, key] = ['server.crt', 'server.key'].map((name) => fs.readFileSync(path.join(folder, name)))
  const secure = https.createServer({ cert, key }, plain.listeners('request')[0])
  const ports = [await listen(plain), await listen(secure)]

  const table = { TableName: 'tripword' }
  await call(ports[0], 'CreateTable', {
    ...table,
    AttributeDefinitions: [{ AttributeName: 'name', AttributeType: 'S' }],
    KeySchema: [{ AttributeName: 'name', KeyType: 'HASH' }],
    BillingMode: 'PAY_PER_REQUEST',
  })
  while ((await call(ports[0], 'DescribeTable', table)).Table.TableStatus !== 'ACTIVE');
  console.log(ports.join(' '))
  process.stdin.on('end', process.exit).resume()
}

main()
