<!-- For each broker of the group payments in active-active.yaml. `masterslave:` connects to whichever
     site of the group orders is the primary. -->
<networkConnectors>
  <networkConnector name="to-orders" staticBridge="true"
                    uri="masterslave:(tcp://orders.west.example.com:61616,tcp://orders.east.example.com:61616)?maxReconnectDelay=2000">
    <staticallyIncludedDestinations>
      <queue physicalName="orders.>"/>
    </staticallyIncludedDestinations>
  </networkConnector>
</networkConnectors>
