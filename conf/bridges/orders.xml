<!-- For each broker of the group orders in active-active.yaml. `masterslave:` connects to whichever
     site of the group payments is the primary. -->
<networkConnectors>
  <networkConnector name="to-payments" staticBridge="true"
                    uri="masterslave:(tcp://payments.east.example.com:61616,tcp://payments.west.example.com:61616)?maxReconnectDelay=2000">
    <staticallyIncludedDestinations>
      <queue physicalName="payments.>"/>
    </staticallyIncludedDestinations>
  </networkConnector>
</networkConnectors>
